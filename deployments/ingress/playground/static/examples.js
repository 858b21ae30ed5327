// Each shows one thing, and is easy enough for a small model. Schemas are text, to keep their layout.

export const EXAMPLES = [
  {
    name: "Read an order",
    lesson: "Mina wants 25 pencils, but the schema allows 12. See where the model is overruled.",
    prompt:
      "Extract the order.\n" +
      "Hi, Mina Okafor here. Please send 3 notebooks and 25 pencils by express mail. " +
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
  {
    name: "Sort a ticket",
    lesson: "For an enum or a boolean, you also see what came second.",
    prompt:
      "Sort this support ticket.\n" +
      "I was charged twice this month, and now the app will not let me log in. I want my money back!",
    schema: `{
  "type": "object",
  "properties": {
    "summary": {"type": "string", "description": "Five words at most"},
    "team": {"enum": ["billing", "accounts", "shipping", "sales"]},
    "urgency": {"enum": ["low", "medium", "high"]},
    "wants_refund": {"type": "boolean"}
  },
  "required": ["summary", "team", "urgency", "wants_refund"]
}`,
  },
  {
    name: "Quote the text",
    lesson: "A string with x-verbatim can only be a piece of the prompt.",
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
  {
    name: "Run out of tokens",
    lesson: "70 tokens are too few for a recipe, and the document is valid all the same.",
    prompt: "Give me a detailed recipe for pancakes.",
    maxTokens: 70,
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
  {
    name: "Find the mistake",
    lesson: "No document fits this schema. Mend it, and the verdict changes as you type.",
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
];
