extern "C" int check(const char * name);

int main(int argc, char ** argv) {
    return argc == 2 ? check(argv[1]) : 2;
}
