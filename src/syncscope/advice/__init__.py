"""Every fix that a rule can advise: its sentence, and the code that the tests hold it to."""
