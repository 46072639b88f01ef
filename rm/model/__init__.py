"""What the RM remembers of applications, containers and nodes, and the forms in which it stores and reports them."""
