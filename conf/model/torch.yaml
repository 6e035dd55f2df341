kind: torch
