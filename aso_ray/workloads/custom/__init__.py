"""Any torch module and loss, on any iterable of samples."""
