"""Reading each kind of input, and holding it until a batch needs it."""
