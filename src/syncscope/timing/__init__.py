"""Times two versions of a script against each other, in fresh processes. `rounds.compare` is the way in.

`inside/` runs in the script's own interpreter, so this file imports nothing.
"""
