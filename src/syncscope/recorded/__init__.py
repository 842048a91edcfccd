"""What a recording holds beside its trace, as plain data."""
