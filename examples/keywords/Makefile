# `make` takes a keyword spotter from its .tflite file to firmware, and runs that on an emulated board.
GLOWPY ?= glowpy
BUILD ?= build
MODEL ?= $(BUILD)/kws_ref_model.tflite
FEATURES ?= $(BUILD)/silence.bin
BOARD = ../cortex_m
PUBLISHED = https://raw.githubusercontent.com/mlcommons/tiny/1afd2c9820f795965a6134facd0b4dfae41ef23f

TARGET = --target thumbv7em-none-eabi --cpu cortex-m4
CFLAGS = -mcpu=cortex-m4 -mthumb -Os -ffreestanding -Wall -Wextra

run: $(BUILD)/firmware.elf
	qemu-system-arm -M mps2-an386 -display none -nic none -semihosting -kernel $<

$(BUILD)/firmware.elf: main.c $(BOARD)/board.c $(BOARD)/board.ld $(BUILD)/bundle/kws.o $(FEATURES)
	cp $(FEATURES) $(BUILD)/features.bin
	arm-none-eabi-gcc $(CFLAGS) -I$(BOARD) -I$(BUILD)/bundle -Wa,-I$(BUILD) -nostdlib \
	    -T $(BOARD)/board.ld -z noexecstack main.c $(BOARD)/board.c $(BUILD)/bundle/kws.o -o $@
	arm-none-eabi-size $@

$(BUILD)/bundle/kws.o: $(MODEL)
	$(GLOWPY) compile $< -o $(@D) --name kws $(TARGET) --threads 1 --embed-weights --share-arena

$(BUILD)/kws_ref_model.tflite:
	curl --fail --create-dirs -o $@ $(PUBLISHED)/benchmark/training/keyword_spotting/trained_models/$(@F)

$(BUILD)/silence.bin:
	mkdir -p $(@D) && touch $@

.PHONY: run
