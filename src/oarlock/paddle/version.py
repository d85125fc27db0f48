"""The release of Paddle whose behaviour Oarlock follows. Clients choose their code paths by it."""

major, minor, patch, rc = "3", "3", "1", "0"
full_version = f"{major}.{minor}.{patch}"
