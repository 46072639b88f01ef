"""Which queue an application goes to, and who may do what there. `Router` is the way in."""
