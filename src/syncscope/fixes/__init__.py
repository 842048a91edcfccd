"""One file for each kind of fix: its words, its example, when it applies, how safe it is, and its writer.

`recipe` is the form of the words, and `writing` that of the writers, which `writers` lists. The fixes with a writer are
in `syncs`, `switches`, `launches`, `kernels`, `loading` and `whole_step`, and share `program`. `manual` has the fixes
that take a person's judgment, and so have no writer.
"""
