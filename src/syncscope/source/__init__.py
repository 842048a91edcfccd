"""A project's files, and edits of them as ranges of text. Nothing here runs the project's code, or knows of torch."""
