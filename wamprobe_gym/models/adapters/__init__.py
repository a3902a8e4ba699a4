"""Other kinds of model, as our protocol wants them."""
