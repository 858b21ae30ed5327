"""The compiled graph of a schema, and its lowering to llguidance's Lark."""
