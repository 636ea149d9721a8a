"""The Lark grammar of Stan."""
