"""What has been learnt of each address."""
