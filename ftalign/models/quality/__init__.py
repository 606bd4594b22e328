"""How far a fit can be trusted, and what is done about a doubtful one."""
