"""The multiplayer game for a class: rooms, storage, grading and the phone pages."""
