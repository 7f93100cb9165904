"""The commands as functions. On a mistake each raises `UserError`, and changes nothing."""
