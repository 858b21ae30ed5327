// The examples above the form. Each shows one thing, and is easy enough for the default CPU model.
// A setting that an example does not name gets its default. Schemas are text, to keep their layout.

export const EXAMPLES = [
  {
    name: "Read an order",
    caption: "Run it to see which text the schema forces, and how sure the model is of each value.",
    values: {
      prompt:
        "Extract the order.\n" +
        "Hi, Mina Okafor here. Please send 3 notebooks and 10 pencils by express mail. " +
        "I paid 42.50 euros on 14 March 2026.",
      schema: `{
  "type": "object",
  "properties": {
    "customer": {"type": "string"},
    "items": {"type": "array", "items": {
      "type": "object",
      "properties": {
        "product": {"type": "string"},
        "quantity": {"type": "integer", "minimum": 1, "maximum": 12}
      },
      "required": ["product", "quantity"]
    }},
    "shipping": {"enum": ["standard", "express", "pickup"]},
    "paid": {"type": "number"},
    "paid_on": {"type": "string", "format": "date"}
  },
  "required": ["customer", "items", "shipping", "paid", "paid_on"]
}`,
    },
  },
  {
    name: "Sort a ticket",
    caption: "For an enum or a boolean, you also see what came second.",
    values: {
      prompt:
        "Sort this support ticket.\n" +
        "I was charged twice this month, and now the app will not let me log in. I want my money back!",
      schema: `{
  "type": "object",
  "properties": {
    "team": {"enum": ["billing", "accounts", "shipping", "sales"]},
    "urgency": {"enum": ["low", "medium", "high"]},
    "wants_refund": {"type": "boolean"}
  },
  "required": ["team", "urgency", "wants_refund"]
}`,
    },
  },
  {
    name: "Quote the text",
    caption: "A string with x-verbatim can only be a piece of the prompt. Its place there is marked.",
    values: {
      prompt:
        "Extract the details.\n" +
        "The Harbour Quartet plays at St Olave's Hall on Friday evening. For tickets, call 020 7946 0123.",
      schema: `{
  "type": "object",
  "properties": {
    "performer": {"type": "string", "x-verbatim": true},
    "venue": {"type": "string", "x-verbatim": true},
    "day": {"type": "string", "x-verbatim": true},
    "phone": {"type": "string", "x-verbatim": true}
  },
  "required": ["performer", "venue", "day", "phone"]
}`,
    },
  },
  {
    name: "Break a rule",
    caption:
      "2500 is over the maximum, so the run fails rather than change the amount. " +
      "Tick “Accept altered” to see what you would get in its place.",
    values: {
      prompt: "Extract the payment.\nPlease send 2500 euros to Ann.",
      schema: `{
  "type": "object",
  "properties": {
    "to": {"type": "string"},
    "amount": {"type": "integer", "maximum": 1000}
  },
  "required": ["to", "amount"]
}`,
    },
  },
  {
    name: "Respell a date",
    caption: "03/14/2026 is not in the schema's date format. A model that copies it has to write it again.",
    values: {
      prompt: "Copy the details exactly.\nInvoice A-17 is due 03/14/2026.",
      schema: `{
  "type": "object",
  "properties": {
    "invoice": {"type": "string"},
    "due": {"type": "string", "format": "date"}
  },
  "required": ["invoice", "due"]
}`,
    },
  },
  {
    name: "Run out of tokens",
    caption: "70 tokens are too few for a recipe. With “Close if cut”, the document is valid all the same.",
    values: {
      prompt: "Give me a detailed recipe for pancakes.",
      maxTokens: "70",
      schema: `{
  "type": "object",
  "properties": {
    "title": {"type": "string"},
    "steps": {"type": "array", "items": {"type": "string"}},
    "minutes": {"type": "integer", "minimum": 1},
    "vegetarian": {"type": "boolean"}
  },
  "required": ["title", "steps", "minutes", "vegetarian"]
}`,
    },
  },
  {
    name: "Find the mistake",
    caption: "No document fits this schema. Mend it, and the verdict changes as you type.",
    values: {
      prompt: "Invent a member of a chess club.",
      schema: `{
  "type": "object",
  "properties": {
    "name": {"type": "string"},
    "member_id": {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{4}$"},
    "rating": {"type": "integer", "minimum": 2800, "maximum": 800}
  },
  "required": ["name", "member_id", "rating"]
}`,
    },
  },
];
