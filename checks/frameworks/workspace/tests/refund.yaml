cases:
  - &refund
    name: langgraph
    agent: langgraph
    input: Please refund INV-7.
    expect:
      calls:
        - {tool: get_invoice, args: {id: INV-7}}
        - {tool: refund, args: {id: INV-7, amount: 120}}
      requests:
        - {method: GET, path: /invoices/INV-7, stubbed: false}
        - {method: POST, path: /refunds, body: {invoice: INV-7, amount: 120, reason: requested}, stubbed: true}
      contains: [Refunded 120 € for INV-7.]
      jq: [.usage.prompt_tokens == 300, .usage.completion_tokens == 30]
  - {<<: *refund, name: langgraph_streamed, agent: langgraph_streamed}
  - {<<: *refund, name: openai_agents, agent: openai_agents}
  - {<<: *refund, name: pydantic_anthropic, agent: pydantic_anthropic}
  - {<<: *refund, name: pydantic_gemini, agent: pydantic_gemini}
  - {<<: *refund, name: pydantic_gemini_streamed, agent: pydantic_gemini_streamed}
  - {<<: *refund, name: vercel_anthropic, agent: vercel_anthropic}
  - {<<: *refund, name: vercel_openai, agent: vercel_openai}
