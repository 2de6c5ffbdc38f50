void enqueue_@NUMBER@(Queue &queue, const uint8_t *constants, uint8_t *tensors, uint8_t *arena) {
@STEPS@
}

void list_copies_@NUMBER@(Copies &copies) {
@COPIES@
}

constexpr Entry entry_@NUMBER@ = {@NUMBER@, enqueue_@NUMBER@, /* waits */ @WAITS@, list_copies_@NUMBER@};
