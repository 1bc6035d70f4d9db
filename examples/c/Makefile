TENSMITH ?= tensmith
CFLAGS ?= -std=c11 -O2 -Wall -Wextra -Wpedantic

classify: classify.c model/digits.o
	$(CC) $(CFLAGS) -Imodel $^ -pthread -o $@

model/digits.o: demo/digits.onnx
	$(TENSMITH) compile $< -o model --target x86-64 --name digits --dim batch=1 --embed-weights

demo/digits.onnx:
	$(TENSMITH) demo -o demo >/dev/null
