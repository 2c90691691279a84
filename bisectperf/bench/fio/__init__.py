"""The fio benchmark."""
