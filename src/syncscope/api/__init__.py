"""The Python API, which `syncscope` itself exports. Neither module is imported until it is used."""
