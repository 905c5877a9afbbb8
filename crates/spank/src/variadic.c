/* The functions of the plugin interface that take a variable number of arguments, which stable
 * Rust cannot define. Each unpacks them and passes them on. */

#define _GNU_SOURCE
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void slurmd_rs_log(int level, int plain, const char *text);
int slurmd_rs_item_shape(int item);
int slurmd_rs_item(const void *handle, int item, uint32_t key, void *first, void *second);

/* As `Shape` in items.rs. */
enum shape { NOTHING, ONE_POINTER, TWO_POINTERS, KEY_AND_POINTER };

int spank_get_item(const void *handle, int item, ...)
{
    int shape = slurmd_rs_item_shape(item);
    va_list rest;
    va_start(rest, item);
    uint32_t key = shape == KEY_AND_POINTER ? va_arg(rest, uint32_t) : 0;
    void *first = shape != NOTHING ? va_arg(rest, void *) : NULL;
    void *second = shape == TWO_POINTERS ? va_arg(rest, void *) : NULL;
    va_end(rest);
    return slurmd_rs_item(handle, item, key, first, second);
}

/* The C library expands %m. Plugins go on to use errno, so it is kept. */
static void format_and_log(int level, int plain, const char *format, va_list rest)
{
    int kept = errno;
    char *text;
    if (format && vasprintf(&text, format, rest) >= 0) {
        slurmd_rs_log(level, plain, text);
        free(text);
    }
    errno = kept;
}

#define LOG(level, plain)                           \
    va_list rest;                                   \
    va_start(rest, format);                         \
    format_and_log(level, plain, format, rest);     \
    va_end(rest)

void slurm_fatal(const char *format, ...) { LOG(1, 0); exit(1); }
int slurm_error(const char *format, ...) { LOG(2, 0); return -1; }
void slurm_spank_log(const char *format, ...) { LOG(2, 1); }
void slurm_info(const char *format, ...) { LOG(3, 0); }
void slurm_verbose(const char *format, ...) { LOG(4, 0); }
void slurm_debug(const char *format, ...) { LOG(5, 0); }
void slurm_debug2(const char *format, ...) { LOG(6, 0); }
void slurm_debug3(const char *format, ...) { LOG(7, 0); }
void slurm_debug4(const char *format, ...) { LOG(8, 0); }
void slurm_debug5(const char *format, ...) { LOG(9, 0); }
void slurm_log_var(int level, const char *format, ...) { LOG(level, 0); }

/* Slurm's own short names, which plugins and libslurm use too. As in stock's daemons, `error`
 * hides the C library's. */
#define SHORT(name) extern __typeof__(slurm_##name) name __attribute__((alias("slurm_" #name)))
SHORT(fatal); SHORT(error); SHORT(info); SHORT(verbose); SHORT(log_var);
SHORT(debug); SHORT(debug2); SHORT(debug3); SHORT(debug4); SHORT(debug5);

/* Lines are filtered by the daemon that receives them, whose level can change. */
int slurm_get_log_level(void) { return 9; }
