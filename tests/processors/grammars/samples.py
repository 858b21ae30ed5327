"""Grammars of the kinds that people write."""

NESTED_DATA = r"""
# Whitespace is recursive and trails each item, as many hand-written grammars have it.
root   ::= item
item   ::= ( text | number | "nil" ) blank | list
list   ::=
  "[" blank ( item ( "," blank item )* )? "]" blank
text   ::= "\"" ( [^"\\\x00-\x1F] | "\\" ( ["\\n] | "u" [0-9a-f]{4} ) )* "\""
number ::= "-"? [0-9]+ ( "." [0-9]{1,6} )?
blank  ::= ( [ \n] blank )?
"""

PROGRAM = r"""
root      ::= statement+
statement ::= name " = " sum ";" | "if (" sum ") {" root "}" | "iffy;" | "# " [^\n]* "\n"
sum       ::= sum ( "+" | "++" ) atom | atom
atom      ::= name | name "(" sum ")" | [0-9]+ | "(" sum ")"
name      ::= [a-z_] [a-z0-9_]*
"""

MARKUP = r"""
root    ::= element
element ::= "<" [a-z]+ ">" node* "</>"
node    ::= text | element
text    ::= [^<]+
"""

QUERY = r"""
?start: "select"i NAME ("," NAME)* "from"i NAME ["where"i test]
test: test "and"i test -> both
    | "(" test ")"
    // a comment between options
    | NAME "=" (NUMBER | TEXT)
NAME.2: /\w+/
%import common (NUMBER, WS, SQL_COMMENT)
%import common.ESCAPED_STRING -> TEXT
%ignore WS
%ignore SQL_COMMENT
"""

# The format of the Codex CLI's `apply_patch` tool, in the constructs that its grammar uses.
PATCH = r"""
start: "*** Begin Patch" LF file+ "*** End Patch" LF?

file: "*** Add File: " path LF added+
    | "*** Delete File: " path LF
    | "*** Update File: " path LF ("*** Move to: " path LF)? edits?
path: /(.+)/
added: "+" /(.*)/ LF -> line
edits: (context | edited)+ ("*** End of File" LF)?
context: ("@@" | "@@ " /(.+)/) LF
edited: ("+" | "-" | " ") /(.*)/ LF

%import common.LF
"""
A_PATCH = (
    '*** Begin Patch\n*** Add File: hi.py\n+print("a\\tb é")\r\n+\n+\tpass\n'
    "*** Update File: b.txt\n@@ top\n-old\n+new\n*** End Patch\n"
)

# Recursive, with lines of free text: in JSON, their end and their escapes start alike.
OUTLINE = r"""
start: entry+
entry: "- " /.+/ LF ("{" LF start "}" LF)?
%import common.LF
"""
AN_OUTLINE = '- say "it\'s"\n{\n- a\\b\tc\n}\n- done\n'

# These three need llguidance's extensions.
INLINE_JSON = (
    '%llguidance {}\nstart: body\nbody: %json {"type": "object", "properties": '
    '{"name": {"type": "string"}, "age": {"type": "integer"}}, "required": ["name", "age"]}'
)
LAZY = "start: part\npart[lazy]: /.*END/"
THINKING = 'root ::= <think> !</think>* </think> ("yes" | "no")'
