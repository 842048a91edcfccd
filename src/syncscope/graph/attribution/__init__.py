"""Which code, module or kind of kernel an event or some time belongs to."""
