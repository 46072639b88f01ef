"""Taking room back: when that is considered, how victims are chosen, and how they are evicted."""
