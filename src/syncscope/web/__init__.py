"""The WSGI application behind `syncscope serve` and the TensorBoard tab."""
