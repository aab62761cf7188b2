"""One Prefect flow per job."""
