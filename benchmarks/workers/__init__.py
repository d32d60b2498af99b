"""Programs that each run in a process, and often an environment, of their own. They print JSON lines."""
