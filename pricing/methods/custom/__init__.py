"""User-defined methods: loading their files, converting their return values, and serialising them."""
