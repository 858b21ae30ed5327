type: object
properties:
  seller:
    description: The company that sent the invoice
    type: string
    x-verbatim: true
  number:
    description: The invoice number
    type: string
    x-verbatim: true
  date:
    description: The day on which the invoice was issued
    type: string
    format: date
  total:
    description: The total to pay
    type: number
    x-verbatim: true
  order:
    description: The purchase order number, or null if there is none
    type: [string, "null"]
    x-verbatim: true
required: [seller, number, date, total, order]
