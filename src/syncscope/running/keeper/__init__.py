"""The process between syncscope and a command. It builds the workspace, and outlives a kill to clean up.

It runs with no site packages, so it imports only the standard library.
"""
