/* The same again, on tensors that lie where the caller has them, with no copy. Each array has an
 * address for each tensor, in the order of the tables below, aligned as its elements are. A null
 * array or address means the tensor's place in mutableWeight, where the dimensions always are.
 * An input is only read, unless it is state. What a call writes must overlap no other tensor. */
int @ENTRY@_with_addresses(uint8_t *constantWeight, uint8_t *mutableWeight, uint8_t *activations,
    const void *const *inputs, void *const *outputs, const glowpy_pool *pool);
