"""Named and generated datasets: the registry, downloads and a reader for each publisher's layout."""
