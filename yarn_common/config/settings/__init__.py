"""Every setting, declared once, and the frozen model that they make up."""
