"""From logs, caches or plain arrays to scenes: routes, centre lines and reference plans."""
