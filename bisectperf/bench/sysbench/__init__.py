"""The sysbench benchmark."""
