# Run by imapsieve when a person moves or copies a message. Reports those taken out of Junk.
require ["vnd.dovecot.pipe", "copy", "imapsieve", "vnd.dovecot.imapsieve", "environment",
         "variables", "regex", "special-use"];

if environment :matches "vnd.dovecot.mailbox-from" "*" {
    set "from" "${1}";
}
if environment :matches "imap.mailbox" "*" {
    set "to" "${1}";
}
# Emptying Junk is no rescue. bayesmilter also knows these folders by name, in many languages.
if anyof (specialuse_exists "${to}" "\\Trash", specialuse_exists "${to}" "\\Junk") {
    stop;
}
if allof (
    anyof (specialuse_exists "${from}" "\\Junk",
           string :regex :comparator "i;ascii-casemap" "${from}"
                  "^(INBOX[./])?(Junk|Spam)(/|$)"),
    environment :matches "imap.user" "*"
) {
    pipe :copy "bayesmilter-spool" ["ham", "${1}", "${to}"];
}
