description: Classify an email as refund, billing or other.
parameters:
  properties:
    text: {type: string, description: The text of the email}
  required: [text]
args_fixture: {text: "I was charged twice, please refund me."}
effect: read
handler: |
  if (/refund|money back/i.test(args.text)) return {category: "refund"};
  if (/invoice|charge|payment/i.test(args.text)) return {category: "billing"};
  return {category: "other"};
