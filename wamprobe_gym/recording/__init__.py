"""Where contexts and their true branches come from."""
