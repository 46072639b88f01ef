"""The scheduler's books: queues, nodes, applications, requests and containers, with their totals and indexes."""
