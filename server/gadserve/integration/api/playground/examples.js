// The examples. Each has a point, which holds on small models too, and the form's fields.

const object = properties => (
  {type: "object", properties, required: Object.keys(properties), additionalProperties: false});
const checked = (type, check, keywords = {}) => ({type, ...keywords, "x-check": check});

function example(point, {prompt, constraint, context, describe = false, temperature = 0}) {
  const typed = data => data ? JSON.stringify(data, null, 2) : "";
  const draft = {prompt, constraint: typed(constraint), context: typed(context)};
  return {point, draft: {...draft, temperature, tokens: 200, describe}};
}

const PASSAGES = {
  "kb-3": "Orders ship within two days.",
  "kb-7": "Refunds take five working days.",
};

export const EXAMPLES = {
  "Routing": example(
    'The model likes to begin with "The", and masking then has to finish "The legal team". gadserve weighs whole options, so its bars are what the model believes.',
    {
      prompt: 'A customer writes: "I was charged twice for my order."\nWhich team should handle this? Answer with one of: Billing, Shipping, Technical support, The legal team.',
      constraint: ["Billing", "Shipping", "Technical support", "The legal team"],
      temperature: 1,
    }),
  "Helpdesk": example(
    "Under masking a citation is any string, so the model may reword or invent it. With the checks in and quote, the id exists and the words stand in that passage.",
    {
      prompt: Object.entries(PASSAGES).map(([id, text]) => `[${id}] ${text}\n`).join("")
        + "\nHow long do refunds take? Reply in JSON with the source and the sentence that says so.",
      context: {passages: PASSAGES},
      constraint: object({
        source: checked("string", {in: "passages"}),
        sentence: checked("string", {quote: {of: "passages", by: "source"}}),
      }),
    }),
  "Receipt": example(
    "This receipt's total is one too high. Both sides copy it, since it is valid JSON. Only the sum check sees that the prices do not add up, and reports it.",
    {
      prompt: "CORNER CAFE\nCoffee 3.50\nBagel 4.25\nTOTAL 8.75\n\nExtract the prices and the total as JSON.",
      constraint: object({
        prices: object({coffee: {type: "number"}, bagel: {type: "number"}}),
        total: checked("number", {sum: "$.prices.*", on_fail: "report"}),
      }),
    }),
  "Refund": example(
    "The tool refunds at most 100, and the model means 250. Masking bends that to an amount that nobody asked for, and your code would pay it. gadserve refuses the call.",
    {
      prompt: "Refund 250 dollars for order 1042.",
      constraint: [{type: "function", function: {
        name: "refund",
        parameters: object({order: {type: "integer"}, dollars: {type: "integer", minimum: 1, maximum: 100}}),
      }}],
    }),
  "Invoice": example(
    "Small models misread 1.488,10. Masking takes any number. With the check stated, a number must be one that the source prints, and you are shown where.",
    {
      prompt: "Müller GmbH\nInvoice of 14.03.2027\nTotal: 1.488,10 EUR\n\nExtract the date and the total as JSON.",
      constraint: object({
        date: checked("string", {stated: {of: "messages.user"}}, {format: "date"}),
        total: checked("number", {stated: {of: "messages.user"}}),
      }),
    }),
  "Confidence": example(
    "The text gives no age, but the schema demands one, so both sides make it up. gadserve's confidence tells that guess from the values that were read.",
    {
      prompt: "Maria Silva lives in Lisbon and works as a nurse.\n\nExtract her name, city and age as JSON.",
      constraint: object({name: {type: "string"}, city: {type: "string"}, age: {type: "integer"}}),
    }),
  "Your own": example(
    "Write a prompt and a constraint. What you type stays in this browser.",
    {prompt: "", constraint: object({answer: {type: "string"}}), describe: true}),
};
