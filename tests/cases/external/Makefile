obj-m := wave-table.o

all:
	$(MAKE) -C /lib/modules/$(KVER)/build M=$(CURDIR) modules
