"""Experiments on controllers: playing episodes, racing, and seeking causes."""
