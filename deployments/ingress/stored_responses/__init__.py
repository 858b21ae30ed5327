"""The responses that `previous_response_id` continues: their store, and its client."""
