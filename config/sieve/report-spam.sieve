# Run by imapsieve when a person puts a message into any folder. Reports those put into Junk,
# and those saved in Sent.
require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment", "variables", "regex",
         "special-use"];

if environment :matches "imap.mailbox" "*" {
    set "to" "${1}";
}
if allof (
    anyof (specialuse_exists "${to}" "\\Junk",
           string :regex :comparator "i;ascii-casemap" "${to}"
                  "^(INBOX[./])?(Junk|Spam)(/|$)"),
    environment :matches "imap.user" "*"
) {
    pipe :copy "bayesmilter-spool" ["spam", "${1}", "${to}"];
} elsif allof (
    anyof (specialuse_exists "${to}" "\\Sent",
           string :regex :comparator "i;ascii-casemap" "${to}"
                  "^(INBOX[./])?Sent( Items| Messages| Mail)?$"),
    environment :matches "imap.user" "*"
) {
    pipe :copy "bayesmilter-spool" ["wrote", "${1}", "${to}"];
}
