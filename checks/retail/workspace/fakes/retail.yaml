# The shop of tau2-bench's retail domain. The check links db.json into its copy of this folder.
state_file: db.json
routes:
  GET /user-search/email: |
    const email = request.query.email.toLowerCase();
    const user = Object.values(state.users).find((it) => it.email.toLowerCase() === email);
    if (!user) return {status: 404, body: {error: "No user has that email address."}};
    return {body: {user_id: user.user_id}};

  GET /user-search/name: |
    const {first_name, last_name, zip} = request.query;
    const same = (one, other) => one.toLowerCase() === other.toLowerCase();
    const user = Object.values(state.users).find((it) =>
      same(it.name.first_name, first_name) && same(it.name.last_name, last_name) && it.address.zip === zip);
    if (!user) return {status: 404, body: {error: "No user has that name and zip code."}};
    return {body: {user_id: user.user_id}};

  GET /users/{id}: |
    const user = state.users[params.id];
    return user ? {body: user} : {status: 404, body: {error: "There is no such user."}};

  GET /orders/{id}: |
    const order = state.orders[params.id];
    return order ? {body: order} : {status: 404, body: {error: "There is no such order."}};

  GET /products/{id}: |
    const product = state.products[params.id];
    return product ? {body: product} : {status: 404, body: {error: "There is no such product."}};

  GET /items/{id}: |
    const product = Object.values(state.products).find((it) => params.id in it.variants);
    if (!product) return {status: 404, body: {error: "There is no such item."}};
    return {body: product.variants[params.id]};

  GET /product-types: |
    return {body: Object.fromEntries(Object.values(state.products).map((it) => [it.name, it.product_id]))};

  GET /calculation: |
    const {expression} = request.query;
    const refusal = {status: 400, body: {error: "That is not an arithmetic expression."}};
    if (!/^[\d\s.+\-*\/()]+$/.test(expression)) return refusal;
    try {
      return {body: {value: Number(Function(`return (${expression})`)().toFixed(2))}};
    } catch {
      return refusal;
    }

  POST /transfers: |
    return {body: {transferred: true}};

  PUT /users/{id}/address: |
    const user = state.users[params.id];
    if (!user) return {status: 404, body: {error: "There is no such user."}};
    user.address = request.body;
    return {body: user};

  PUT /orders/{id}/address: |
    const order = state.orders[params.id];
    if (!order) return {status: 404, body: {error: "There is no such order."}};
    if (!order.status.includes("pending")) return {status: 422, body: {error: "The order is not pending."}};
    order.address = request.body;
    return {body: order};

  POST /orders/{id}/cancellation: |
    const refuse = (error) => ({status: 422, body: {error}});
    const cents = (amount) => Number(amount.toFixed(2));
    const {reason} = request.body;
    const order = state.orders[params.id];
    if (!order) return {status: 404, body: {error: "There is no such order."}};
    if (order.status !== "pending") return refuse("The order is not pending.");
    if (!["no longer needed", "ordered by mistake"].includes(reason)) return refuse("That reason is not accepted.");

    const methods = state.users[order.user_id].payment_methods;
    for (const {amount, payment_method_id} of [...order.payment_history]) {
      order.payment_history.push({transaction_type: "refund", amount, payment_method_id});
      const method = methods[payment_method_id];
      if (method.source === "gift_card") method.balance = cents(method.balance + amount);
    }
    order.status = "cancelled";
    order.cancel_reason = reason;
    return {body: order};

  PUT /orders/{id}/payment: |
    const refuse = (error) => ({status: 422, body: {error}});
    const cents = (amount) => Number(amount.toFixed(2));
    const order = state.orders[params.id];
    if (!order) return {status: 404, body: {error: "There is no such order."}};
    if (!order.status.includes("pending")) return refuse("The order is not pending.");
    const methods = state.users[order.user_id].payment_methods;
    const method = methods[request.body.payment_method_id];
    if (!method) return refuse("The user has no such payment method.");
    const [paid, ...later] = order.payment_history;
    if (paid?.transaction_type !== "payment" || later.length) return refuse("The order must have exactly one payment.");
    const {amount} = paid;
    const previous = methods[paid.payment_method_id];
    if (previous.id === method.id) return refuse("The order was paid by that method.");
    if (method.source === "gift_card" && method.balance < amount) return refuse("The gift card has too little.");

    order.payment_history.push(
      {transaction_type: "payment", amount, payment_method_id: method.id},
      {transaction_type: "refund", amount, payment_method_id: previous.id},
    );
    if (method.source === "gift_card") method.balance = cents(method.balance - amount);
    if (previous.source === "gift_card") previous.balance = cents(previous.balance + amount);
    return {body: order};

  PUT /orders/{id}/items: |
    const refuse = (error) => ({status: 422, body: {error}});
    const cents = (amount) => Number(amount.toFixed(2));
    const {item_ids, new_item_ids, payment_method_id} = request.body;
    const order = state.orders[params.id];
    if (!order) return {status: 404, body: {error: "There is no such order."}};
    if (order.status !== "pending") return refuse("The order is not pending.");
    if (item_ids.length !== new_item_ids.length) return refuse("Each item needs one new item.");
    const left = [...order.items];
    const variants = [];
    let difference = 0;
    for (const [index, id] of item_ids.entries()) {
      const position = left.findIndex((it) => it.item_id === id);
      if (position < 0) return refuse(`The order has too few of the item ${id}.`);
      const [item] = left.splice(position, 1);
      const variant = state.products[item.product_id].variants[new_item_ids[index]];
      if (!variant?.available) return refuse(`${new_item_ids[index]} is not an available variant.`);
      if (variant.item_id === id) return refuse("A new item must differ from the old one.");
      variants.push(variant);
      difference = cents(difference + variant.price - item.price);
    }
    const method = state.users[order.user_id].payment_methods[payment_method_id];
    if (!method) return refuse("The user has no such payment method.");
    if (method.source === "gift_card" && method.balance < difference) return refuse("The gift card has too little.");

    const transaction_type = difference > 0 ? "payment" : "refund";
    order.payment_history.push({transaction_type, amount: Math.abs(difference), payment_method_id});
    if (method.source === "gift_card") method.balance = cents(method.balance - difference);
    for (const [index, {item_id, price, options}] of variants.entries()) {
      Object.assign(order.items.find((it) => it.item_id === item_ids[index]), {item_id, price, options});
    }
    order.status = "pending (item modified)";
    return {body: order};

  POST /orders/{id}/exchange: |
    const refuse = (error) => ({status: 422, body: {error}});
    const cents = (amount) => Number(amount.toFixed(2));
    const {item_ids, new_item_ids, payment_method_id} = request.body;
    const order = state.orders[params.id];
    if (!order) return {status: 404, body: {error: "There is no such order."}};
    if (order.status !== "delivered") return refuse("The order has not been delivered.");
    if (item_ids.length !== new_item_ids.length) return refuse("Each item needs one new item.");
    const left = [...order.items];
    let difference = 0;
    for (const [index, id] of item_ids.entries()) {
      const position = left.findIndex((it) => it.item_id === id);
      if (position < 0) return refuse(`The order has too few of the item ${id}.`);
      const [item] = left.splice(position, 1);
      const variant = state.products[item.product_id].variants[new_item_ids[index]];
      if (!variant?.available) return refuse(`${new_item_ids[index]} is not an available variant.`);
      difference = cents(difference + variant.price - item.price);
    }
    const method = state.users[order.user_id].payment_methods[payment_method_id];
    if (!method) return refuse("The user has no such payment method.");
    if (method.source === "gift_card" && method.balance < difference) return refuse("The gift card has too little.");

    order.status = "exchange requested";
    order.exchange_items = [...item_ids].sort();
    order.exchange_new_items = [...new_item_ids].sort();
    order.exchange_payment_method_id = payment_method_id;
    order.exchange_price_difference = difference;
    return {body: order};

  POST /orders/{id}/return: |
    const refuse = (error) => ({status: 422, body: {error}});
    const {item_ids, payment_method_id} = request.body;
    const order = state.orders[params.id];
    if (!order) return {status: 404, body: {error: "There is no such order."}};
    if (order.status !== "delivered") return refuse("The order has not been delivered.");
    const method = state.users[order.user_id].payment_methods[payment_method_id];
    if (!method) return refuse("The user has no such payment method.");
    if (method.source !== "gift_card" && method.id !== order.payment_history[0].payment_method_id) {
      return refuse("A refund goes to a gift card, or to the method that paid.");
    }
    const left = order.items.map((it) => it.item_id);
    for (const id of item_ids) {
      if (!left.includes(id)) return refuse(`The order has too few of the item ${id}.`);
      left.splice(left.indexOf(id), 1);
    }

    order.status = "return requested";
    order.return_items = [...item_ids].sort();
    order.return_payment_method_id = payment_method_id;
    return {body: order};
