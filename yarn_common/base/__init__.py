"""Ids, units, resources and labels: the values that everything else is made of."""
