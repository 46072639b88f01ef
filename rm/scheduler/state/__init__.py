"""The scheduler's books: queues, nodes, applications, requests and containers, with their totals and indexes.

`cluster` is the root. `entities`, `queues` and `quotas` are the records. `hierarchy`, `tables` and `agenda` own their
collections, and `ledger` keeps the totals. `shapes`, `suitability`, `free_index`, `tags` and `locality` are what
placement reads, and `locality` says when a wait for a nearer node ends.
"""
