"""Following one document: its position, the guards on it, and its endings.

`walker` moves a `position` over text. `endings` searches for a way from a position to the end.
`guards` masks the tokens that leave none. docs/follower.md says why that is sound.
"""
