"""Recording, evaluating and the studies: the only place that joins the other layers."""
