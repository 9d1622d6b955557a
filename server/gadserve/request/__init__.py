"""What a request asks for, read alike by the server and by `gad lint`."""
